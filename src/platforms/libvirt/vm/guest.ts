// Questions to a running guest: through its agent, or else to the DHCP server of libvirt's networks.

import type { GuestAddresses } from '../../../guests/observation.ts';
import { CLOUD_INIT_RESULT, isCloudInitDone } from '../../shared/cloud-init.ts';
import { child, children, element, serializeXml } from '../../shared/xml.ts';
import type { Task } from '../../task.ts';
import { Affect, type Daemon, domainRef } from '../daemon.ts';
import { CallTimeoutError, ErrorCode, hasCode, ifFound, LibvirtError } from '../wire/errors.ts';
import type { Definition } from './domain/definition.ts';
import { macOf } from './domain/slots.ts';
import { AGENT_CHANNEL, hasAgent } from './fields/boot.ts';
import type { Vm } from './observe.ts';
import { Metadata } from './read.ts';

const BOOT_NAMESPACE = 'urn:steady:boot:1';
const FROM_AGENT = 1;
const AGENT_SECONDS = 2;
/** libvirt's default: wait for the agent for ever. */
const NO_AGENT_LIMIT = -2;
const AGENT_CALL_MS = 3000;
const RESULT_BYTES = 65_536;

interface Lease {
  readonly mac: string;
  readonly address: string;
  readonly expiry: number;
}

function isSilence(error: unknown): boolean {
  const isPermanent = hasCode(error, ErrorCode.accessDenied, ErrorCode.operationDenied);
  return error instanceof CallTimeoutError || (error instanceof LibvirtError && !isPermanent);
}

/** The guest has opened its agent's channel. Other tools add that channel whether or not the guest has an agent. */
function runsAgent(live: Definition): boolean {
  const targets = children(live.devices, 'channel').map((channel) => child(channel, 'target')?.attributes);
  return targets.some((target) => target?.name === AGENT_CHANNEL && target.state !== 'disconnected');
}

function textOf({ address, expiry }: Lease): string {
  return `${address}@${expiry}`;
}

export class Guests {
  /** The UUIDs of those whose agent ran until they were shut down. */
  private readonly hadAgent = new Set<string>();
  private readonly asked = new WeakSet<Vm>();

  constructor(private readonly daemon: Daemon) {}

  beforeShutdown({ uuid, native: { live } }: Vm): void {
    if (live && runsAgent(live)) this.hadAgent.add(uuid);
  }

  /**
   * A lease from before a start says nothing of the new boot, and one comes sooner than an agent. So the running domain
   * gets a note of both, which a later apply can read too, and which ends with the run.
   */
  async starting(vm: Vm, start: () => Promise<void>): Promise<void> {
    const leases = vm.power === 'off' ? (await this.leases(vm)).filter(({ expiry }) => expiry !== 0) : [];
    await start();
    const awaitsAgent = this.hadAgent.delete(vm.uuid) && hasAgent(vm.native.stored);
    if (leases.length === 0 && !awaitsAgent) return;
    const note = element('boot', { leases: leases.map(textOf).join(' '), agent: awaitsAgent ? 'yes' : undefined });
    const request = { type: Metadata.element, metadata: serializeXml(note), key: 'steadyboot', uri: BOOT_NAMESPACE };
    await this.daemon.client
      .call('domainSetMetadata', { domain: domainRef(vm.uuid), ...request, flags: Affect.live })
      // The guest has stopped again.
      .catch((error) => (hasCode(error, ErrorCode.operationInvalid) ? undefined : Promise.reject(error)));
  }

  async addresses(vm: Vm, task: Task): Promise<GuestAddresses | undefined> {
    const live = vm.native.live;
    if (!live) return undefined;
    const notes = children(child(live.root, 'metadata'));
    const boot = notes.find(({ attributes }) => Object.values(attributes).includes(BOOT_NAMESPACE))?.attributes;
    if (hasAgent(live)) {
      const isExpected = runsAgent(live) || boot?.agent !== undefined;
      // The reading may be older than the agent's start.
      const answer = isExpected || this.asked.has(vm) ? await this.askAgent(vm, task) : undefined;
      this.asked.add(vm);
      if (answer || isExpected) return answer;
    }
    const found = new Map<string, string[]>();
    for (const lease of await this.leases(vm)) {
      if (!boot?.leases?.split(' ').includes(textOf(lease)))
        found.set(lease.mac, [...(found.get(lease.mac) ?? []), lease.address]);
    }
    return found.size > 0 ? found : undefined;
  }

  async cloudInitFinished(vm: Vm, task: Task): Promise<boolean> {
    let content: string;
    try {
      const handle = await this.command(vm, 'guest-file-open', { path: CLOUD_INIT_RESULT }, task);
      try {
        const read = await this.command(vm, 'guest-file-read', { handle, count: RESULT_BYTES }, task);
        content = Buffer.from(
          String((read as Record<string, unknown> | undefined)?.['buf-b64'] ?? ''),
          'base64',
        ).toString();
      } finally {
        await this.command(vm, 'guest-file-close', { handle }, task);
      }
    } catch (error) {
      if (error instanceof LibvirtError && /has been disabled|not allowed|Permission denied/.test(error.message)) {
        throw new Error(
          `The guest's agent may not read ${CLOUD_INIT_RESULT}. Allow its guest-file commands, or remove wait_for.cloud_init.`,
        );
      }
      if (isSilence(error)) return false;
      throw error;
    }
    return isCloudInitDone(content);
  }

  /**
   * Without a limit, each hung agent would hold one of the daemon's few workers until its guest recovered. libvirt
   * cannot tell what the limit was, and a raw command, which has its own, would taint the domain at every refresh.
   */
  private async askAgent(vm: Vm, { signal }: Task): Promise<GuestAddresses | undefined> {
    const { client } = this.daemon;
    const domain = domainRef(vm.uuid);
    try {
      await client.call('domainAgentSetResponseTimeout', { domain, seconds: AGENT_SECONDS });
      try {
        const request = { domain, source: FROM_AGENT };
        const interfaces = await client.call('domainInterfaceAddresses', request, { signal, timeoutMs: AGENT_CALL_MS });
        const found = new Map<string, string[]>();
        for (const { mac = '', addresses } of interfaces) {
          // A bridge or VLAN in the guest has its NIC's MAC.
          found.set(mac.toLowerCase(), [
            ...(found.get(mac.toLowerCase()) ?? []),
            ...addresses.map((each) => each.address),
          ]);
        }
        return found;
      } finally {
        // Other tools' slow commands, such as freezing file systems, must not inherit our limit.
        await client.call('domainAgentSetResponseTimeout', { domain, seconds: NO_AGENT_LIMIT });
      }
    } catch (error) {
      if (isSilence(error)) return undefined;
      throw error;
    }
  }

  private async command(vm: Vm, execute: string, args: object, { signal }: Task): Promise<unknown> {
    const request = {
      domain: domainRef(vm.uuid),
      command: JSON.stringify({ execute, arguments: args }),
      seconds: AGENT_SECONDS,
    };
    const reply = await this.daemon.client.call('domainAgentCommand', request, { signal, timeoutMs: AGENT_CALL_MS });
    return JSON.parse(reply ?? '{}').return;
  }

  private async leases({ native: { stored, live } }: Vm): Promise<Lease[]> {
    const { client } = this.daemon;
    const perNic = children((live ?? stored).devices, 'interface').map(async (nic) => {
      const [name, mac] = [child(nic, 'source')?.attributes.network, macOf(nic)];
      const network = name ? await ifFound(client.call('networkLookupByName', { name })) : undefined;
      const leases = network && (await ifFound(client.call('networkGetDhcpLeases', { network, mac })));
      return (leases ?? []).map(({ address, expiry }) => ({ mac, address, expiry }));
    });
    return (await Promise.all(perNic)).flat();
  }
}
