steps:
  - params: {output: "C:\data"}
