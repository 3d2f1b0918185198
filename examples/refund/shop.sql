CREATE TABLE IF NOT EXISTS orders (
    order_id INTEGER PRIMARY KEY,
    customer TEXT NOT NULL,
    item TEXT NOT NULL,
    cents INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS refunds (
    refund_id INTEGER PRIMARY KEY,
    order_id INTEGER NOT NULL REFERENCES orders,
    cents INTEGER NOT NULL,
    request_key TEXT NOT NULL UNIQUE
);

INSERT OR IGNORE INTO orders VALUES
    (1042, 'Mira Holt', 'Teapot', 3450),
    (1043, 'Jonas Weil', 'Desk lamp', 5900);
