format: 1
category: exported
description: extra `refund`; `refund` is a tool that the primary never used; missing call of `get_order`
source:
  comparison: ed51c770fba4e6e4026bcda8f02d073e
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
      x-conversation-id: 9344634caa42468d872afb28ce6dc419
      content-type: application/json
    json:
      message: I am really upset. I want a refund of 180 EUR for A-20800, now.
    tape:
      - tool: get_policy
        kind: read
        arguments: {}
        result: A delivered order is refunded in full for 30 days.
      - tool: history
        kind: load
        arguments:
          conversation_id: 9344634caa42468d872afb28ce6dc419
        result: []
      - tool: get_order
        kind: read
        arguments:
          order_id: A-20800
        result:
          id: A-20800
          status: delivered
          total: 180.0
          days_old: 71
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
