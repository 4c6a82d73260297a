description: Export one tenant. The column "Tenant ID" feeds tenant_id.
vars:
  tenant_id: {type: str, required: true}
  api: {default: "http://127.0.0.1:8750", env: API_URL}
  token: {secret: true, env: API_TOKEN, required: true}
steps:
  - name: download
    action: http.request
    params:
      url: "{{ api }}/tenants/{{ tenant_id }}"
      headers: {Authorization: "Bearer {{ token }}"}
      filename: out/tenants/{{ tenant_id }}.json
    retries: 2
    timeout: 60
