// When the process ends. Dying in the middle of a call would lose the state of what that call has made.
import { setMaxListeners } from 'node:events';
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { log } from './log.ts';

const PARENT_POLL_MS = 500;
/** How long interrupted calls get to clean up and answer. */
const DRAIN_MS = 30_000;
/** The CLI kills a provider two seconds after asking it to shut down. */
const CLOSE_MS = 1_500;

export class Lifetime {
  readonly stop = new AbortController();
  readonly #calls = new Set<Promise<void>>();
  readonly #connections = new Set<Promise<void>>();
  #ending = false;

  constructor(private readonly close: () => Promise<void>) {
    // Every concurrent wait listens to this one signal.
    setMaxListeners(0, this.stop.signal);
  }

  guardProcess(): void {
    // Ctrl-C reaches the whole process group. The CLI follows it with StopProvider, and still wants the answers.
    process.on('SIGINT', () => {});
    for (const signal of ['SIGTERM', 'SIGHUP']) process.on(signal, () => void this.end(`it received ${signal}`));
    // Once the CLI is gone, so are the pipes.
    for (const pipe of [process.stdout, process.stderr]) pipe.on('error', () => {});
    // A stray error from one socket must not take down the calls for every other resource.
    process.on('uncaughtException', (error) => log.warn('Unexpected error outside any call', { error }));

    const parent = process.ppid;
    const checkParent = (): void => {
      if (process.ppid !== parent) void this.end('the CLI has exited');
    };
    setInterval(checkParent, PARENT_POLL_MS).unref();
  }

  /** The parent's id tells nothing on Windows, or behind a wrapper script, but the connection does. */
  watchConnection(socket: Socket): void {
    const connection = new Promise((resolve) => socket.once('close', resolve)).then(() => {
      this.#connections.delete(connection);
      if (this.#connections.size === 0) void this.end('the CLI has disconnected');
    });
    this.#connections.add(connection);
  }

  track(call: Promise<void>): void {
    this.#calls.add(call);
    void call.then(() => this.#calls.delete(call));
  }

  async end(reason: string): Promise<void> {
    if (this.#ending) return;
    this.#ending = true;
    log.debug(`The provider is stopping: ${reason}`);
    this.stop.abort(new Error(`The provider is stopping: ${reason}.`));
    await Promise.race([Promise.all(this.#calls), sleep(DRAIN_MS)]);
    const closed = this.close().catch((error) => log.warn('Cannot close the provider cleanly', { error }));
    // The last answers may still be in a buffer. The CLI hangs up once it has them.
    await Promise.race([Promise.all([closed, ...this.#connections]), sleep(CLOSE_MS)]);
    process.exit(0);
  }
}
