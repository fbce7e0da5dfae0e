// Verified TLS connections to one server, kept for the next request.
import { isIP } from 'node:net';
import { connect, type SecureContext, type TLSSocket } from 'node:tls';
import { describe, HttpsError } from './https-error.ts';
import { certificateProblem, checkTrust, secureContextFor, type Trust } from './trust.ts';

const CONNECT_TIMEOUT_MS = 15_000;
// Servers drop idle connections (Proxmox VE after 5 s). Giving ours up first keeps requests out of that race.
const IDLE_MS = 3_000;
/** TCP's own probes keep a long call alive through a firewall. */
const PROBE_AFTER_MS = 1_000;

/** Told of what arrives on a connection, and then of its end. */
export interface Listener {
  onData(bytes: Buffer): void;
  onEnd(error?: Error): void;
}

export interface Connection {
  readonly socket: TLSSocket;
  /** Undefined while it is idle. */
  listener: Listener | undefined;
}

export class Connections {
  /** As messages name the server. */
  readonly address: string;
  readonly #host: string;
  readonly #port: number;
  readonly #trust: Trust;
  readonly #sockets = new Set<TLSSocket>();
  /** The latest last. */
  readonly #idle: { readonly connection: Connection; readonly until: number }[] = [];
  #context: SecureContext | undefined;

  constructor(origin: URL, trust: Trust) {
    this.#host = origin.hostname.replace(/^\[|\]$/g, '');
    this.#port = Number(origin.port || 443);
    this.address = `${origin.hostname}:${this.#port}`;
    this.#trust = checkTrust(trust);
  }

  takeIdle(): Connection | undefined {
    for (let idle = this.#idle.pop(); idle; idle = this.#idle.pop()) {
      if (idle.connection.socket.writable && performance.now() < idle.until) return idle.connection;
      idle.connection.socket.destroy();
    }
    return undefined;
  }

  keep(connection: Connection, atMostMs = IDLE_MS): void {
    connection.listener = undefined;
    this.#idle.push({ connection, until: performance.now() + Math.min(atMostMs, IDLE_MS) });
  }

  /** Resolves only once the certificate has passed, so no byte reaches an unverified server. */
  open(): Promise<Connection> {
    return new Promise((resolve, reject) => {
      this.#context ??= secureContextFor(this.#trust);
      const socket = connect({
        host: this.#host,
        port: this.#port,
        servername: isIP(this.#host) ? undefined : this.#host,
        secureContext: this.#context,
        // Judged below instead, where a refusal can show the certificate's fingerprint.
        rejectUnauthorized: false,
      });
      this.#sockets.add(socket);
      const connection: Connection = { socket, listener: undefined };
      const timer = setTimeout(() => socket.destroy(new Error('no answer')), CONNECT_TIMEOUT_MS);
      let isOpening = true;
      const onEnd = (error?: Error): void => {
        clearTimeout(timer);
        this.#sockets.delete(socket);
        socket.destroy();
        connection.listener?.onEnd(error);
        if (!isOpening) return;
        const reason = describe(error ?? 'the connection was closed');
        reject(new HttpsError(`Cannot connect to ${this.address}: ${reason}.`, 'connect', false, error));
      };
      socket.on('error', onEnd);
      socket.on('close', () => onEnd());
      socket.once('secureConnect', () => {
        clearTimeout(timer);
        isOpening = false;
        const problem = certificateProblem(socket, this.#trust, this.address);
        if (problem !== undefined) {
          socket.destroy();
          return reject(new HttpsError(problem, 'certificate', false));
        }
        // What nobody asked for would pass for the next reply.
        socket.on('data', (bytes: Buffer) => (connection.listener ? connection.listener.onData(bytes) : onEnd()));
        socket.on('end', () => onEnd());
        // A request's timer keeps the process alive, and an idle connection must not.
        socket.setNoDelay(true).setKeepAlive(true, PROBE_AFTER_MS).unref();
        resolve(connection);
      });
    });
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy(new Error('the client was closed'));
  }
}
