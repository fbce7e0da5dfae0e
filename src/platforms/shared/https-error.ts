export type HttpsFailure = 'connect' | 'certificate' | 'timeout' | 'aborted' | 'broken' | 'too-large' | 'body';

/** A request that got no complete reply. A reply with an error status is not one of these. */
export class HttpsError extends Error {
  override readonly name = 'HttpsError';
  readonly failure: HttpsFailure;
  /** False only when no byte of the request was written, so that sending it again is safe whatever it does. */
  readonly maybeDelivered: boolean;

  constructor(message: string, failure: HttpsFailure, maybeDelivered: boolean, cause?: unknown) {
    super(message, { cause });
    this.failure = failure;
    this.maybeDelivered = maybeDelivered;
  }
}

/** The cause of a failure, to go inside a sentence. */
export function describe(cause: unknown): string {
  // A name with several addresses fails with one error for each, and no message of its own.
  if (cause instanceof AggregateError) return cause.errors.map(describe).join('; ');
  return (cause instanceof Error ? cause.message : String(cause)).trim().replace(/\.$/, '');
}
