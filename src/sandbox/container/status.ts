import type { Cluster } from '../cluster.ts';
import { vmFigures } from '../figures.ts';
import { lease } from '../leases.ts';
import { MIB } from '../storage/sizes.ts';
import { behaviourOf } from '../vm/guest.ts';
import type { Vm } from '../vm/state.ts';
import { uptime } from '../vm/status.ts';
import { nicsOf } from './config.ts';

export function containerEntry(cluster: Cluster, container: Vm): Record<string, unknown> {
  const { id, config, process } = container;
  const { maxcpu, template, startedAt, ...figures } = vmFigures(container, cluster.tuning.hostCpus);
  const idle = { cpu: 0, disk: 0, diskread: 0, diskwrite: 0, mem: 0, netin: 0, netout: 0, swap: 0 };
  const own = { pid: process?.pid, tags: config.tags, lock: config.lock, template: template || undefined };
  return {
    ...idle,
    ...figures,
    ...own,
    type: 'lxc',
    vmid: id,
    cpus: maxcpu,
    maxswap: Number(config.swap ?? 0) * MIB,
    uptime: uptime(cluster, startedAt),
  };
}

/** A NIC has its link-local address at once, and one from DHCP when the container has booted. */
export function containerInterfaces(cluster: Cluster, container: Vm): unknown {
  const guest = container.process?.guest;
  if (!guest) return null;
  const isServed = cluster.time.now() >= guest.readyAt && behaviourOf(cluster, container).dhcp !== false;
  const entry = (name: string, mac: string, addresses: string[]): unknown => {
    const familyOf = (address: string): string => (address.includes(':') ? 'inet6' : 'inet');
    const listed = addresses.map((each) => ({
      'ip-address': each.split('/')[0],
      'ip-address-type': familyOf(each),
      prefix: Number(each.split('/')[1]),
    }));
    const recent = cluster.release.major >= 9 && { 'hardware-address': mac, 'ip-addresses': listed };
    return { name, hwaddr: mac, ...Object.fromEntries(addresses.map((each) => [familyOf(each), each])), ...recent };
  };
  const nics = nicsOf(container.config).map(
    ([, { name = '', bridge = '', hwaddr = '', ip = '', ip6 = '', link_down: isDown }]) => {
      const mac = hwaddr.toLowerCase();
      const leased4 = lease(cluster, mac, [...cluster.bridges.keys()].indexOf(bridge));
      const host = 2 + (cluster.leases.get(mac) ?? 0);
      const leased = [ip === 'dhcp' && leased4, /^(dhcp|auto)$/.test(ip6) && `fd00:200::${host.toString(16)}/64`];
      const addresses = [
        `fe80::${host.toString(16)}/64`,
        ...[ip, ip6].filter((each) => each.includes('/')),
        ...(isServed && isDown !== '1' ? leased : []),
      ];
      return entry(
        name,
        mac,
        addresses.flatMap((each) => each || []),
      );
    },
  );
  return [entry('lo', '00:00:00:00:00:00', ['127.0.0.1/8', '::1/128']), ...nics];
}
