route:
  receiver: nobody
  group_by: [agent, alertname]

# Alerts show on Alertmanager's own page. Give this receiver a destination to be told of them.
receivers:
  - name: nobody
