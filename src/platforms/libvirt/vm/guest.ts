// Questions to a running guest: through its agent, or else to the DHCP server of libvirt's networks.

import type { GuestAddresses } from '../../../guests/observation.ts';
import { CLOUD_INIT_RESULT, isCloudInitDone } from '../../shared/cloud-init.ts';
import { child, children } from '../../shared/xml.ts';
import type { Task } from '../../task.ts';
import { type Daemon, domainRef } from '../daemon.ts';
import { CallTimeoutError, ErrorCode, hasCode, ifFound, LibvirtError } from '../wire/errors.ts';
import { macOf } from './domain/slots.ts';
import { hasAgent } from './fields/boot.ts';
import type { Vm } from './observe.ts';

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

export class Guests {
  /** By UUID: the leases from before a start. They say nothing of the new boot until the guest renews them. */
  private readonly formerLeases = new Map<string, readonly Lease[]>();

  constructor(private readonly daemon: Daemon) {}

  async beforeStart(vm: Vm): Promise<void> {
    if (vm.power === 'off' && !hasAgent(vm.native.stored)) this.formerLeases.set(vm.uuid, await this.leases(vm));
  }

  async addresses(vm: Vm, task: Task): Promise<GuestAddresses | undefined> {
    const { live } = vm.native;
    if (!live) return undefined;
    if (hasAgent(live)) return this.askAgent(vm, task);
    const former = this.formerLeases.get(vm.uuid) ?? [];
    const found = new Map<string, string[]>();
    for (const { mac, address, expiry } of await this.leases(vm)) {
      const isFormer = expiry !== 0 && former.some((each) => each.address === address && each.expiry === expiry);
      if (!isFormer) found.set(mac, [...(found.get(mac) ?? []), address]);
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
