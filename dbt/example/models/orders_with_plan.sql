-- The plan that each customer was on when they ordered.
select o.id, c.name, c.plan
from {{ ref('orders') }} o
left join lateral {{ scd2.as_of(ref('customers_history'), 'o.placed_at') }} c on c.id = o.customer_id
