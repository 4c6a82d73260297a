vars: {n: 0, port: 0}
steps:
  - name: all
    action: http.request
    params: {url: "http://127.0.0.1:{{ port }}/throttled/{{ run.id }}/{{ item }}"}
    loop: "{{ range(n) }}"
    parallel: 200
    retries: 2
  - params: {output: "{{ steps.all.data | sum(attribute='attempts') - n }}"}
  - params: {output: "{{ steps.all.counts.succeeded }}"}
