description: Publish one region that has been staged.
vars:
  region: {type: str, required: true}
steps:
  - name: copy
    action: shell.run
    params:
      command: mkdir -p out/published && cp out/staged/{{ region }}.csv out/published/
  - params: {output: "Published {{ region }}"}
