// The provider, served from this process to a real CLI that attaches to it. A CLI launches a provider three or four
// times per command, which costs more than all the rest of a test.
import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:net';
import { PROVIDER_SOURCE } from '../../src/cli/package.ts';
import { serveGrpc } from '../../src/plugin/grpc.ts';
import { providerMethods } from '../../src/plugin/service.ts';
import { createProvider } from '../../src/resources/provider.ts';

const STEADY = { source: PROVIDER_SOURCE, create: createProvider };

/** Serves one command of the CLI. Each connection stands for a launch, so it gets a provider of its own. */
export async function serveResident(socket: string, env: NodeJS.ProcessEnv, { source, create } = STEADY) {
  const closers: (() => Promise<void>)[] = [];
  const server = createServer((connection) => {
    const [provider, stop] = [create(env), new AbortController()];
    // As in a launched provider, every concurrent call listens to this one signal.
    setMaxListeners(0, stop.signal);
    const methods = providerMethods(provider, stop);
    closers.push(async () => {
      connection.destroy();
      await provider.close();
    });
    serveGrpc(connection, (path) => methods.get(path));
  });
  await once(server.listen(socket), 'listening');
  const address = { Network: 'unix', String: socket };
  const attachment = { Protocol: 'grpc', ProtocolVersion: 6, Pid: process.pid, Test: true, Addr: address };
  return {
    env: { TF_REATTACH_PROVIDERS: JSON.stringify({ [source]: attachment }) },
    async close() {
      await Promise.all(closers.map((close) => close()));
      await once(server.close(), 'close');
    },
  };
}
