// What a NIC's `network` names: one of libvirt's networks, or else a bridge of the host.

import { child, parseXml } from '../shared/xml.ts';
import type { Daemon } from './daemon.ts';
import { USER_NETWORK } from './vm/fields/nics.ts';
import { ErrorCode, hasCode, ifFound } from './wire/errors.ts';
import type { NetworkRef } from './wire/procedures.ts';

export interface Attachment {
  /** Undefined unless it is one of libvirt's networks. */
  readonly ref?: NetworkRef;
  readonly isBridge: boolean;
}

export interface NetworkTraits {
  readonly isActive: boolean;
  readonly hasDhcp: boolean;
  readonly takesVlans: boolean;
}

/** Before this, libvirt tags only on Open vSwitch and SR-IOV. */
const TAGS_ON_LINUX_BRIDGES_SINCE = 11_000_000;
const INTERFACE_NAME = /^[^\s/:]{1,15}$/;

export async function findNetwork({ client }: Daemon, name: string): Promise<Attachment | undefined> {
  if (name === USER_NETWORK) return { isBridge: false };
  const ref = await ifFound(client.call('networkLookupByName', { name }));
  if (ref) return { ref, isBridge: false };
  if (!INTERFACE_NAME.test(name)) return undefined;
  try {
    await client.call('interfaceLookupByName', { name });
  } catch (error) {
    if (hasCode(error, ErrorCode.noInterface)) return undefined;
    // Without its interface driver the host cannot say, and the start will.
    if (!hasCode(error, ErrorCode.noSupport, ErrorCode.systemError)) throw error;
  }
  return { isBridge: true };
}

export async function traitsOf(daemon: Daemon, { ref, isBridge }: Attachment): Promise<NetworkTraits> {
  const tagsOnBridges = (await daemon.version()) >= TAGS_ON_LINUX_BRIDGES_SINCE;
  if (!ref) return { isActive: true, hasDhcp: false, takesVlans: isBridge && tagsOnBridges };
  const [xml, isActive] = await Promise.all([
    daemon.client.call('networkGetXml', { network: ref }),
    daemon.client.call('networkIsActive', { network: ref }),
  ]);
  const network = parseXml(xml);
  const mode = child(network, 'forward')?.attributes.mode ?? '';
  const isOpenVswitch = child(network, 'virtualport')?.attributes.type === 'openvswitch';
  return {
    isActive,
    hasDhcp: xml.includes('<dhcp>'),
    takesVlans: isOpenVswitch || ['hostdev', 'passthrough'].includes(mode) || (mode === 'bridge' && tagsOnBridges),
  };
}
