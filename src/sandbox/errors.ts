/** A failure as Proxmox reports it: an HTTP status and a reason phrase. */
export class ApiError extends Error {
  readonly status: number;
  /** The per-parameter messages of a 400. */
  readonly errors: Record<string, string> | undefined;

  constructor(status: number, message: string, errors?: Record<string, string>) {
    super(message);
    this.status = status;
    this.errors = errors;
  }
}

/** A failure of the HTTP layer or the proxy, whose body is plain text or empty, never JSON. */
export class TransportError extends ApiError {
  readonly body: string;

  constructor(status: number, message: string, body = '') {
    super(status, message);
    this.body = body;
  }
}

export function fail(message: string): never {
  throw new ApiError(500, message);
}

export function rejectParams(errors: Record<string, string>): never {
  throw new ApiError(400, 'Parameter verification failed.', errors);
}

export function forbid(detail?: string): never {
  throw new ApiError(403, detail ? `Permission check failed (${detail})` : 'Permission check failed');
}

/** The error on one line, as a task's exit status has it. */
export function describe(error: unknown): string {
  if (error instanceof ApiError && error.status !== 500) {
    const details = Object.entries(error.errors ?? {}).map(([key, message]) => `${key}: ${message.trim()}`);
    return [error.status, error.message, ...details].join(' ');
  }
  return (error instanceof Error ? error.message : String(error)).replaceAll('\n', ' ');
}

/** Under a lock of Proxmox's, any failure becomes a 500 that begins with what was being done. */
export function failingAs<T>(what: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const details = Object.entries(error.errors ?? {}).map(([key, message]) => `\n${key}: ${message}`);
    return fail(
      `${what && `${what}: `}${error.status === 500 ? '' : `${error.status} `}${error.message}${details.join('')}`,
    );
  }
}
