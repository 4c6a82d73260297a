description: Upsert every page of orders from a rate-limited API, and then total each month.
steps:
  - name: tables
    action: sql.execute
    params:
      database: warehouse
      query: |
        create table if not exists orders (id integer primary key, month integer, cents integer);
        create table if not exists totals (month integer primary key, cents integer)

  - name: pages
    notes: Each page's output is the cursor of the next, and is blank after the last.
    action: loop.range
    params: {start: 1}
    until: {variable: output, comparator: blank}
    rate: 8/s
    retries: 2
    timeout: 60
    steps:
      - name: fetch
        action: http.request
        params:
          url: "{{ api }}/orders"
          query: {cursor: "{{ iteration.previous.output if iteration.previous }}"}
      - name: upsert
        action: sql.insert
        params:
          database: warehouse
          table: orders
          upsert_on: [id]
          rows__ref: steps.fetch.data.json.orders
    output: "{{ steps.fetch.data.json.next }}"

  - name: alert
    run_on: failure
    params: {output: "The sync broke off after {{ steps.pages.counts.succeeded }} pages"}

  - name: months
    action: loop.range
    params: {start: 1, end: 12}
    as: month
    parallel: auto
    steps:
      - name: total
        action: sql.execute
        params:
          database: warehouse
          query: |
            replace into totals
            select {{ month }}, sum(cents) from orders where month = {{ month }}

  - params:
      output: >-
        Loaded ${steps.pages.counts.succeeded} pages,
        and totalled ${steps.months.counts.succeeded} months
