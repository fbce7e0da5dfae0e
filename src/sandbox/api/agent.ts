import { fail } from '../errors.ts';
import { integer, required, type Specs, text, upTo } from '../schema/spec.ts';
import {
  type Agent,
  commandStatus,
  hostnameOf,
  listInterfaces,
  reachAgent,
  readGuestFile,
  startCommand,
} from '../vm/agent.ts';
import { maxCpusOf } from '../vm/config.ts';
import { type Params, type Route, route } from './route.ts';

function agentRoute(
  name: string,
  privilege: string,
  specs: Specs,
  answer: (agent: Agent, params: Params) => unknown,
): Route {
  const [method, command] = name.split(' ');
  return route(`${method} /nodes/{node}/qemu/{vmid}/agent/${command}`, { params: specs }, async (job, params) => {
    const privileges = new Set([`VM.GuestAgent.${privilege}`, 'VM.GuestAgent.Unrestricted']);
    job.caller.need(`/vms/${params.vmid}`, ...(job.cluster.release.major >= 9 ? privileges : ['VM.Monitor']));
    return answer(await reachAgent(job, params.vmid), params);
  });
}

function query(name: string, result: (agent: Agent) => unknown): Route {
  return agentRoute(name, 'Audit', {}, (agent) => ({ result: result(agent) }));
}

export const agentRoutes: Route[] = [
  query('POST ping', () => ({})),
  query('GET network-get-interfaces', listInterfaces),
  query('GET get-host-name', (agent) => ({ 'host-name': hostnameOf(agent) })),
  query('GET get-vcpus', ({ vm: { config } }) =>
    Array.from({ length: Number(config.vcpus ?? maxCpusOf(config)) }, (_, id) => ({ 'logical-id': id, online: true })),
  ),
  agentRoute(
    'POST exec',
    'Unrestricted',
    { command: required({ type: 'array' }), 'input-data': upTo(65_536) },
    (agent, params) => ({ pid: startCommand(agent, params.array('command')) }),
  ),
  agentRoute('GET exec-status', 'Unrestricted', { pid: required(integer()) }, (agent, params) =>
    commandStatus(agent, Number(params.text('pid'))),
  ),
  agentRoute('GET file-read', 'FileRead', { file: required(text) }, (agent, params) => {
    const file = params.text('file');
    const content =
      readGuestFile(agent, file) ??
      fail(`Agent error: failed to open file '${file}' (mode: 'r'): No such file or directory`);
    return { content, 'bytes-read': content.length };
  }),
];
