import { BRIDGES, type Cluster } from '../cluster.ts';
import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { lease } from '../leases.ts';
import { devicesOf } from './config.ts';
import { agentAnswers, behaviourOf } from './guest.ts';
import type { CommandResult, Guest, Vm } from './state.ts';
import { loadVm } from './vm.ts';

const PING_SECONDS = 3;
const COMMAND_SECONDS = 60;
const HANG_POLL_MS = 25;

export interface Agent {
  cluster: Cluster;
  vm: Vm;
  guest: Guest;
}

export async function reachAgent(job: Job, vmid: number): Promise<Agent> {
  const { cluster } = job;
  const vm = loadVm(job, vmid);
  if (vm.config.agent === undefined) fail('No QEMU guest agent configured');
  const givesUpAt = cluster.time.now() + cluster.time.scaled(COMMAND_SECONDS);
  while (vm.process && behaviourOf(cluster, vm).agent === 'hanging') {
    if (cluster.time.now() > givesUpAt) fail(`VM ${vmid} qga command failed - got timeout`);
    await cluster.time.sleep(HANG_POLL_MS);
  }
  const { guest } = vm.process ?? fail(`VM ${vmid} is not running`);
  if (guest && agentAnswers(cluster, vm)) return { cluster, vm, guest };
  await cluster.time.wait(PING_SECONDS);
  return fail('QEMU guest agent is not running');
}

function describeInterface(name: string, mac: string, addresses: string[]): Record<string, unknown> {
  const described = addresses.map((cidr) => {
    const [address = '', prefix] = cidr.split('/');
    return {
      'ip-address': address,
      'ip-address-type': address.includes(':') ? 'ipv6' : 'ipv4',
      prefix: Number(prefix),
    };
  });
  return { name, 'hardware-address': mac, 'ip-addresses': described.length > 0 ? described : undefined };
}

/** The interface's half of an IPv6 address, from its MAC. */
function eui64(mac: string): string {
  const bytes = Buffer.from(`${mac.slice(0, 8)}fffe${mac.slice(9)}`.replaceAll(':', ''), 'hex');
  bytes.writeUInt8(bytes.readUInt8(0) ^ 2, 0);
  return [0, 2, 4, 6].map((at) => bytes.readUInt16BE(at).toString(16)).join(':');
}

/**
 * As with cloud-init, an interface that the seed's network configuration leaves out stays down, and a seed without one
 * gives DHCP to the first. Without a seed, all ask for IPv4 by DHCP. Each bridge has its own range.
 */
export function listInterfaces({ cluster, vm, guest }: Agent): Record<string, unknown>[] {
  const nics = devicesOf(vm.config, 'net').map(([key, nic], position) => {
    const name = `eth${position}`;
    const mac = nic.macaddr?.toLowerCase() ?? '';
    const plan = guest.firstBoot?.interfaces?.find((it) => (it.mac ? it.mac === mac : it.name === name));
    const network = BRIDGES.indexOf(nic.bridge ?? '') + 1;
    const addresses = [...(plan?.addresses ?? [])];
    const isUnseeded = !guest.firstBoot || (!guest.firstBoot.interfaces && position === 0);
    if (nic.link_down !== '1' && !vm.process?.unplugged?.includes(key) && (plan || isUnseeded)) {
      const served = behaviourOf(cluster, vm).dhcp !== false;
      if (served && (plan?.dhcp4 ?? isUnseeded)) addresses.unshift(lease(cluster, mac, network));
      if (served && plan?.dhcp6) addresses.push(`2001:db8:a:${network}:${eui64(mac)}/64`);
      addresses.push(`fe80::${eui64(mac)}/64`);
    }
    return describeInterface(name, mac, addresses);
  });
  return [describeInterface('lo', '00:00:00:00:00:00', ['127.0.0.1/8', '::1/128']), ...nics];
}

export function hostnameOf({ guest }: Agent): string {
  return guest.firstBoot?.hostname ?? 'localhost';
}

function cloudInitState({ cluster, vm, guest }: Agent): string {
  const forced = behaviourOf(cluster, vm).cloudInit;
  if (forced) return forced;
  if (!guest.firstBoot) return 'disabled';
  return guest.firstBoot.errors.length > 0 ? 'degraded' : 'done';
}

function cloudInitErrors(agent: Agent): string[] {
  return cloudInitState(agent) === 'error' ? ["('scripts_user', RuntimeError('Runparts: 1 failures (runcmd)'))"] : [];
}

/** Nothing while `--wait` still waits. */
function cloudInitStatus(agent: Agent, args: string[]): CommandResult | undefined {
  const state = cloudInitState(agent);
  if (state === 'running' && args.includes('--wait')) return undefined;
  const degraded = state === 'degraded';
  const warnings = agent.guest.firstBoot?.errors ?? [];
  const report = {
    status: degraded ? 'done' : state,
    extended_status: degraded ? 'degraded done' : state,
    errors: cloudInitErrors(agent),
    recoverable_errors: degraded ? { WARNING: warnings.length > 0 ? warnings : ['Invalid cloud-config provided'] } : {},
  };
  const lines = [`status: ${report.status}`];
  if (args.includes('--long')) {
    lines.push(`extended_status: ${report.extended_status}`, report.errors.length > 0 ? 'errors:' : 'errors: []');
    lines.push(...report.errors.map((error) => `\t- ${error}`));
  }
  const output = args.some((arg) => arg.endsWith('json')) ? JSON.stringify(report, null, 2) : lines.join('\n');
  return { exitcode: state === 'error' ? 1 : degraded ? 2 : 0, 'out-data': `${output}\n` };
}

export function readGuestFile(agent: Agent, path: string): string | undefined {
  if (path === '/proc/sys/kernel/random/boot_id') return `${agent.guest.bootId}\n`;
  if (path === '/etc/hostname') return `${hostnameOf(agent)}\n`;
  const finished = /^(done|degraded|error)$/.test(cloudInitState(agent));
  if (!finished || !/^\/(run\/cloud-init|var\/lib\/cloud\/data)\/result\.json$/.test(path)) return undefined;
  return `${JSON.stringify({ v1: { datasource: 'DataSourceNoCloud', errors: cloudInitErrors(agent) } })}\n`;
}

function cat(agent: Agent, path = ''): CommandResult {
  const content = readGuestFile(agent, path);
  if (content !== undefined) return { exitcode: 0, 'out-data': content };
  return { exitcode: 1, 'err-data': `cat: ${path}: No such file or directory\n` };
}

/** The guest has `cloud-init status`, `cat`, `hostname` and `true`, and no shell. Returns the process id. */
export function startCommand(agent: Agent, [path = '', ...args]: string[]): number {
  const programs = new Map<string, () => CommandResult | undefined>([
    ['cat', () => cat(agent, args[0])],
    ['hostname', () => cat(agent, '/etc/hostname')],
    ['true', () => ({ exitcode: 0 })],
  ]);
  if (args[0] === 'status' && cloudInitState(agent) !== 'not-installed') {
    programs.set('cloud-init', () => cloudInitStatus(agent, args));
  }
  const program =
    programs.get(path.replace(/^(\/usr)?\/bin\//, '')) ??
    fail(
      `Agent error: Guest agent command failed, error was 'Failed to execute child process "${path}" (No such file or directory)'`,
    );
  const pid = agent.cluster.tasks.nextPid();
  agent.guest.commands.set(pid, program);
  return pid;
}

/** A result can be collected once. */
export function commandStatus({ guest }: Agent, pid: number): Record<string, unknown> {
  const result = (guest.commands.get(pid) ?? fail(`Agent error: PID ${pid} does not exist`))();
  if (!result) return { exited: 0 };
  guest.commands.delete(pid);
  return { exited: 1, ...result };
}
