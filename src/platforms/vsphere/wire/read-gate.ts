/** Just under the CLIs' default parallelism, so that the CLI has other work while a group is read. */
const GROUP_SIZE = 8;
const QUIET_MS = 50;

/**
 * The CLI asks for a fleet's VMs one by one, too far apart for their reads to meet in a batch. This holds each caller
 * until a few more have come, or none has for a moment, and lets them go on together.
 */
export class ReadGate {
  #waiting: (() => void)[] = [];
  #timer: NodeJS.Timeout | undefined;

  pass(): Promise<void> {
    return new Promise((resolve) => {
      clearTimeout(this.#timer);
      if (this.#waiting.push(resolve) >= GROUP_SIZE) this.#open();
      else this.#timer = setTimeout(() => this.#open(), QUIET_MS);
    });
  }

  #open(): void {
    for (const resolve of this.#waiting.splice(0)) resolve();
  }
}
