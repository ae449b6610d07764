snapshots:
  - name: customers_history
    relation: ref('customers')
    config:
      unique_key: id
      strategy: timestamp
      updated_at: updated_at
      hard_deletes: invalidate
      meta:
        scd2:
          # Orders from before the first snapshot find their customer too.
          first_valid_from: created_at
    data_tests:
      - scd2.valid_history
