import pLimit, { type LimitFunction } from 'p-limit';

const WORKERS = 3;

/** pvedaemon's processes on each node, which answer every write and every question to QEMU, one request each. */
export class Workers {
  readonly #pools = new Map<string, LimitFunction>();
  readonly #tasks = new Map<string, number>();
  #overlaps = 0;

  run<T>(node: string, work: () => T | Promise<T>): Promise<T> {
    const pool = this.#pools.get(node) ?? pLimit(WORKERS);
    this.#pools.set(node, pool);
    return pool(work);
  }

  running(node: string): number {
    return this.#tasks.get(node) ?? 0;
  }

  count(node: string, change: 1 | -1): void {
    this.#tasks.set(node, this.running(node) + change);
  }

  /** Asked for a fork while another task runs, whose end can interrupt it. */
  losesFork(every: number): boolean {
    return every > 0 && ++this.#overlaps % every === 0;
  }
}
