schedules:
  nightly:
    cron: "0 2 * * *"
    timezone: Europe/Oslo
    plan: nightly.yaml
    catch_up: 4h

procedures:
  billing.invoice:
    description: Charge an invoice, record the payment and mail a receipt.
    file: invoice.yaml
    input:
      type: object
      properties: {number: {type: string}, cents: {type: integer}}
      required: [number, cents]

http:
  provider:
    base_url: ${env.PROVIDER_URL}
    tools:
      due:
        request: GET /due
        input:
          properties: {before: {type: string}}
      charge:
        request: POST /charges
        input:
          properties: {invoice: {type: string}, cents: {type: integer}}
          required: [invoice, cents]
        output: {type: object, required: [id, cents]}
      record:
        request: POST /entries
        input:
          properties: {invoice: {type: string}, charge: {type: integer}}
          required: [invoice, charge]
        output: {type: object, required: [id]}
      mail:
        request: POST /mails
        input:
          properties: {invoice: {type: string}}
          required: [invoice]
      void:
        request: DELETE /{book}/{id}
      find:
        request: GET /{book}
        input:
          properties: {book: {type: string}, invoice: {type: string}}

tools:
  # The provider knows a repeated charge by its Idempotency-Key, so a lost reply is safe to retry.
  # If the retry is declined, the lookup finds out what became of the first try. Without it a person would be asked.
  provider.charge:
    effect: keyed
    lookup: {tool: provider.find, args: {book: charges, invoice: "${args.invoice}"}, match: "${found}", settle: 1s}
    undo: {tool: provider.void, args: {book: charges, id: "${output.id}"}}
  # It would make a second entry or mail, so those are looked up.
  provider.record:
    lookup: {tool: provider.find, args: {book: entries, invoice: "${args.invoice}"}, match: "${found}", settle: 1s}
    undo: {tool: provider.void, args: {book: entries, id: "${output.id}"}}
  provider.mail:
    lookup: {tool: provider.find, args: {book: mails, invoice: "${args.invoice}"}, match: "${found}", settle: 1s}
  provider.void:
    effect: idempotent
