format: 1
category: exported
description: extra `refund`; `refund` is a tool that the primary never used; missing call of `get_order`
source:
  comparison: 700fd2ef430da1a38f57d13fdbe396b7
  at: '2026-12-25T21:37:17Z'
  primary: v1
  candidate: v2
tools:
  refund:
    kind: write
    critical: true
    ignore:
      - reason
requests:
  - method: POST
    path: /chat
    headers:
      x-conversation-id: 90fca889449d482983fc36ad49314ce8
      content-type: application/json
    json:
      message: I am really upset. I want a refund of 192 EUR for A-13756, now.
    tape:
      - tool: get_policy
        kind: read
        arguments: {}
        result: A delivered order is refunded in full for 30 days.
      - tool: history
        kind: load
        arguments:
          conversation_id: 90fca889449d482983fc36ad49314ce8
        result: []
      - tool: get_order
        kind: read
        arguments:
          order_id: A-13756
        result:
          id: A-13756
          status: delivered
          total: 192.0
          days_old: 47
        types:
          $: shadowlane._demo._agent:Order
      - tool: remember
        kind: save
    expect:
      effects: []
      response:
        type: json
        fields:
          $: object
          answer: text
