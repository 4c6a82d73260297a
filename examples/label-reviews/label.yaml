description: Label one review through a paid chat API.
vars:
  text: {required: true}
  prompt: 'Label the review. Answer in JSON: {"label": "positive"} or {"label": "negative"}.'
  api: {env: API_URL, default: "http://127.0.0.1:8751"}
  key: {env: API_KEY, secret: true, required: true}
steps:
  - name: ask
    action: http.request
    params:
      method: POST
      url: "{{ api }}/chat/completions"
      headers:
        Authorization: Bearer {{ key }}
        Idempotency-Key: "{{ iteration.idempotency_key }}"
      json:
        model: stand-in
        messages:
          - {role: system, content: "{{ prompt }}"}
          - {role: user, content: "{{ text }}"}
    fail_when: (output.json.choices[0].message.content | from_json).label not in ['positive', 'negative']
    retries: 2
    retry_delay: 0.1
    spend: output.json.usage.total_tokens
    cache: {ignore: [headers.Authorization]}
output:
  label: "{{ (steps.ask.data.json.choices[0].message.content | from_json).label }}"
