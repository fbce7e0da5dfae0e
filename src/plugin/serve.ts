// The handshake with the CLI that launched this process, and the server behind it.
import { createServer, type Server, type Socket } from 'node:net';
import { createServer as createSecureServer } from 'node:tls';
import type { Provider } from './api.ts';
import { createServerIdentity } from './certificate.ts';
import { describeError } from './errors.ts';
import { type Method, serveGrpc } from './grpc.ts';
import { Lifetime } from './lifetime.ts';
import { listen } from './listen.ts';

/** Not a secret: it only shows that a CLI, and not a person, started the program. */
export const MAGIC_COOKIE = 'd602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2';
const HANDSHAKE_VERSION = 1;
const PROTOCOL_VERSION = '6';

/** One launch in each command only asks for the schemas, so the provider is not loaded until a call needs it. */
export interface Program {
  load(): Promise<Provider>;
  /** Replies that were worked out at build time, in base64 by gRPC path. */
  readonly fixedReplies?: Readonly<Record<string, string>>;
}

const SHUTDOWN = '/plugin.GRPCController/Shutdown';

function checkLauncher(env: NodeJS.ProcessEnv): void {
  if (env.TF_PLUGIN_MAGIC_COOKIE !== MAGIC_COOKIE) {
    throw new Error(
      'This program is a provider plugin: OpenTofu or Terraform starts it when a configuration needs it.\n' +
        'Install it, name it under required_providers, and run `tofu init` or `terraform init`.',
    );
  }
  if (env.PLUGIN_PROTOCOL_VERSIONS?.split(',').includes(PROTOCOL_VERSION) === false) {
    throw new Error(`This provider needs plugin protocol ${PROTOCOL_VERSION}. Upgrade OpenTofu or Terraform.`);
  }
}

function createTransport(
  clientCertificate: string | undefined,
  admit: (socket: Socket) => void,
): { server: Server; certificate: string } {
  // The CLI sends no certificate under TF_DISABLE_PLUGIN_TLS.
  if (!clientCertificate) return { server: createServer({ noDelay: true }, admit), certificate: '' };
  const identity = createServerIdentity();
  const expected = Buffer.from(clientCertificate.replace(/-----[A-Z ]+-----/g, ''), 'base64');
  const options = {
    key: identity.keyPem,
    cert: identity.certificatePem,
    ALPNProtocols: ['h2'],
    noDelay: true,
    // The client is judged below. Given any CA, Node first parses all its built-in ones: a fifth of a launch.
    ca: [],
    requestCert: true,
    rejectUnauthorized: false,
  };
  const server = createSecureServer(options, (socket) => {
    // The TLS handshake has proved that the client holds the key of the certificate that it showed.
    if (socket.getPeerCertificate()?.raw?.equals(expected)) admit(socket);
    else socket.destroy();
  });
  // The CLI cannot read padded base64.
  return { server, certificate: identity.certificateDer.toString('base64').replace(/=+$/, '') };
}

async function start({ load, fixedReplies = {} }: Program): Promise<void> {
  checkLauncher(process.env);
  let provider: Provider | undefined;
  let methods: Promise<Map<string, Method>> | undefined;
  const lifetime = new Lifetime(async () => provider?.close());
  const loadMethods = async (): Promise<Map<string, Method>> => {
    provider = await load();
    return (await import('./service.ts')).providerMethods(provider, lifetime.stop);
  };
  const shutDown: Method = async () => {
    void lifetime.end('the CLI asked it to');
    return new Uint8Array();
  };
  const lookUp = async (path: string): Promise<Method | undefined> => {
    if (path === SHUTDOWN) return shutDown;
    if (Object.hasOwn(fixedReplies, path)) return async () => Buffer.from(fixedReplies[path] ?? '', 'base64');
    methods ??= loadMethods();
    return (await methods).get(path);
  };

  const { server, certificate } = createTransport(process.env.PLUGIN_CLIENT_CERT, (socket) => {
    lifetime.watchConnection(socket);
    serveGrpc(socket, lookUp, (call) => lifetime.track(call));
  });

  const { network, address } = await listen(server, certificate !== '');
  lifetime.guardProcess();
  process.stdout.write(`${[HANDSHAKE_VERSION, PROTOCOL_VERSION, network, address, 'grpc', certificate].join('|')}\n`);
}

/** Resolves once the provider is being served. The process then lives until the CLI ends it or goes away. */
export async function serve(program: Program): Promise<void> {
  try {
    await start(program);
  } catch (error) {
    // In place of the handshake, the CLI shows the user what it finds on standard output.
    const output = process.env.TF_PLUGIN_MAGIC_COOKIE ? process.stdout : process.stderr;
    output.write(`${describeError(error)}\n`);
    process.exitCode = 1;
  }
}
