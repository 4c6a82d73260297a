description: Label each review through a paid chat API, within a budget of tokens.
vars:
  api: {env: API_URL, default: "http://127.0.0.1:8751"}
  key: {env: API_KEY, secret: true, required: true}
  prompt: 'Label the review. Answer in JSON: {"label": "positive"} or {"label": "negative"}.'
  budget: 500
  spent: {default: 0, shared: true}
steps:
  - {name: reviews, action: table.read, params: {filename: reviews.csv}}
  - name: label
    action: loop.rows
    params: {rows__ref: steps.reviews.data}
    parallel: 4
    on_error: finish
    steps:
      - name: tries
        notes: A bad answer is paid for too. As an item, each try has its own cost and idempotency key.
        action: loop.range
        params: {start: 1, end: 3}
        as: try
        on_error: stop
        until: output
        suspend_when: spent >= budget
        verbosity: silent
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
            retries: 3
            cache: {version: "{{ try }}", ignore: [headers.Authorization]}
          - action: vars.set
            params: {spent: "{{ spent + steps.ask.data.json.usage.total_tokens }}"}
        output: >-
          {{ steps.ask.data.json.choices[0].message.content
          | regex_search('^\s*\{\s*"label":\s*"(positive|negative)"\s*\}\s*$', 1) }}
      - action: fail
        condition: not steps.tries.data[-1].output
        params: {message: none of three answers had a label}
    output: {label: "{{ steps.tries.data[-1].output[0] }}"}
  - name: workbook
    action: table.write
    params: {rows: "{{ steps.label.data | flat }}", filename: out/labels.xlsx}
    run_on: always
  - params: {output: "Labelled {{ steps.label.counts.succeeded }} reviews for {{ spent }} tokens"}
