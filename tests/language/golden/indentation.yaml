steps:
  - name: a
    params: {output: 1}
   retries: 2
