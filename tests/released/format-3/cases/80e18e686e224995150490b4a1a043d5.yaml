format: 1
category: exported
description: extra `refund`; `refund` is a tool that the primary never used; missing call of `get_order`
source:
  comparison: 80e18e686e224995150490b4a1a043d5
  conversation: 8b63cf8c24353c1783817fb6
  at: '2026-12-30T05:20:28Z'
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
      x-conversation-id: ce45b6a549a84b44a16a31961624d431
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
          conversation_id: ce45b6a549a84b44a16a31961624d431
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
