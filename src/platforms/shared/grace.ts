const GRACE_MS = 15_000;

/** Runs work that must not be dropped halfway. Its signal follows `signal` after a period of grace. */
export async function withGrace<T>(signal: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const late = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const countDown = (): void => {
    timer = setTimeout(() => late.abort(signal.reason), GRACE_MS);
  };
  if (signal.aborted) countDown();
  signal.addEventListener('abort', countDown);
  try {
    return await work(late.signal);
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', countDown);
  }
}
