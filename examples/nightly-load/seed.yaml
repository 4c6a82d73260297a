description: Make three made-up orders. The latest is not shipped, and most hours have none.
steps:
  - action: sql.execute
    params:
      database: shop
      query: |
        create table if not exists example_orders (
          id bigint primary key, placed timestamptz, amount numeric(12, 2), shipped timestamptz
        );
        insert into example_orders values
          (1, now() - interval '4 hours', 19.99, now()),
          (2, now() - interval '4 hours', 1200, null),
          (3, now() - interval '2 hours', 5.50, null)
        on conflict do nothing
