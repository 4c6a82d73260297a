vars: {token: {secret: true, env: API_TOKEN}}
steps:
  - name: command
    action: shell.run
    cache: {files: [main.yaml], version: [1, 1.5]}
    params: {command: "echo command >> paid; echo {{ token }}", env: {DAY: "{{ '2024-02-29' | date }}"}}
  - name: table
    action: sql.query
    cache: true
    params: {database: empty.db, query: "select random() as n, x'00ff' as raw"}
output: "{{ [steps.command.data.stdout == token, steps.table.data[0].n] }}"
