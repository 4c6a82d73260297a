description: Export January, ten days at a time. While a file named outage exists, one window fails.
steps:
  - name: export
    action: loop.windows
    params: {first: 2025-01-01, last: 2025-01-31, days: 10}
    steps:
      - action: fail
        params: {message: the source is down}
        condition: window.start.day == 11 and 'outage' | exists
      - params: {output: "Exported {{ window.start }} to {{ window.end }}"}
