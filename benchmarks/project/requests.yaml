vars: {n: 0, port: 0}
steps:
  - name: all
    action: http.request
    params: {url: "http://127.0.0.1:{{ port }}/{{ item }}"}
    loop: "{{ range(n) }}"
    parallel: 500
  - params: {output: "{{ steps.all.counts.succeeded }}"}
