steps:
  - {action: file.write, params: {record: part.csv, text: "n\n{{ item }}\n"}}
