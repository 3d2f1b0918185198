celery:
  shop:
    app: shop
    tasks: ["shop.tasks.*"]
    rename:
      shop.tasks.charge: charge
      shop.tasks.send_receipt: send_receipt
