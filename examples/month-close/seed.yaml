description: Make the ledger anew, from firms.csv and entries.csv.
steps:
  - action: sql.execute
    params:
      database: ledger
      query: |
        drop table if exists firms;
        drop table if exists entries;
        drop table if exists closed;
        create table firms (name text primary key, currency text, rate real, active integer);
        create table entries (firm text, period text, account text, cents integer);
        create table closed (
          firm text, period text, account text, euro_cents integer,
          primary key (firm, period, account)
        )
  - loop: [firms, entries]
    pause: 0
    steps:
      - {name: file, action: csv.read, params: {filename: "{{ item }}.csv"}}
      - action: sql.insert
        params: {database: ledger, table: "{{ item }}", rows__ref: steps.file.data}
