vars: {n: 0}
steps:
  - name: all
    action: shell.run
    params: {command: "cd .; /bin/true {{ item }}"}
    loop: "{{ range(n) }}"
    parallel: 8
  - params: {output: "{{ steps.all.counts.succeeded }}"}
