/** Just under the CLIs' default parallelism, so that the CLI has other work while a convoy is out. */
const CONVOY_SIZE = 8;
const QUIET_MS = 50;

/**
 * The CLI asks for a fleet's VMs one by one, too far apart for their reads to meet in a batch. This holds each caller
 * until a few more have come, or none has for a moment, and lets them go on together.
 */
export class Convoy {
  #waiting: (() => void)[] = [];
  #timer: NodeJS.Timeout | undefined;

  join(): Promise<void> {
    return new Promise((resolve) => {
      clearTimeout(this.#timer);
      if (this.#waiting.push(resolve) >= CONVOY_SIZE) this.#leave();
      else this.#timer = setTimeout(() => this.#leave(), QUIET_MS);
    });
  }

  #leave(): void {
    for (const resolve of this.#waiting.splice(0)) resolve();
  }
}
