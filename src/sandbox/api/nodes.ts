import { BRIDGES, type Cluster, type ClusterNode } from '../cluster.ts';
import type { Job } from '../job.ts';
import { CPU_MODELS } from '../schema/cpu-models.ts';
import { oneOf } from '../schema/spec.ts';
import { GIB, MIB } from '../storage/sizes.ts';
import { Annotated, type Params, type Route, route } from './route.ts';

const ROOT_DISK = { total: 100 * GIB, used: 4 * GIB };

function versionOf({ tuning }: Cluster): Record<string, string> {
  return { version: tuning.version, release: tuning.version.replace(/\.\d+$/, ''), repoid: '14a22df3' };
}

function memoryOf(cluster: Cluster, node: string): { total: number; used: number; free: number } {
  let used = 8 * GIB;
  for (const vm of cluster.vms.values())
    if (vm.node === node && vm.process) used += Number.parseInt(vm.config.memory ?? '512', 10) * MIB || 0;
  const total = cluster.memoryOf(node);
  return { total, used, free: total - used };
}

function uptimeOf({ time, startedAt }: Cluster): number {
  return 3600 + Math.floor((time.now() - startedAt) / 1000);
}

/** Without Sys.Audit, or for a node that is down, the figures are missing. */
export function describeNode({ cluster, caller }: Job, { name, online }: ClusterNode): Record<string, unknown> {
  const entry = { id: `node/${name}`, type: 'node', node: name, status: online ? 'online' : 'offline' };
  if (!online || !caller.has(`/nodes/${name}`, 'Sys.Audit')) return entry;
  const { used, total } = memoryOf(cluster, name);
  const sizes = { mem: used, maxmem: total, disk: ROOT_DISK.used, maxdisk: ROOT_DISK.total };
  return { ...entry, ...sizes, level: '', cpu: 0.01, maxcpu: cluster.tuning.hostCpus, uptime: uptimeOf(cluster) };
}

function listNetwork({ cluster, caller, node }: Job, params: Params): unknown[] {
  if (!/bridge$|^include_sdn$/.test(params.optional('type') ?? 'bridge')) return [];
  const { address } = cluster.node(node);
  return BRIDGES.flatMap((iface, index) => {
    if (!caller.has(`/sdn/zones/localnetwork/${iface}`, 'SDN.Audit', 'SDN.Use')) return [];
    const addressing =
      index === 0 ? { method: 'static', address, netmask: '24', cidr: `${address}/24` } : { method: 'manual' };
    const { mtu, port = '', vlanAware } = cluster.bridges.get(iface) ?? {};
    const own = { mtu: mtu === 1500 ? undefined : String(mtu), bridge_vlan_aware: vlanAware ? 1 : undefined };
    const bridge = { type: 'bridge', bridge_fd: 0, bridge_ports: port, bridge_stp: 'off', ...own };
    return {
      iface,
      ...bridge,
      ...addressing,
      active: 1,
      autostart: 1,
      families: ['inet'],
      method6: 'manual',
      priority: 3 + index,
    };
  });
}

function listVnets({ cluster: { sdn }, caller, node }: Job): unknown[] {
  return sdn
    .vnetsOn(node)
    .filter(([iface, { zone }]) => caller.has(`/sdn/zones/${zone}/${iface}`, 'SDN.Audit', 'SDN.Use'))
    .map(([iface, { alias, zone, vlanaware = 0 }]) => {
      const ipam = Number(Boolean(sdn.running.zones.get(String(zone))?.ipam));
      return { iface, type: 'vnet', active: '1', comments: alias ?? null, ipam, vlanaware };
    });
}

/** Every release since 6.0, up to the node's own QEMU. */
function listMachines({ release }: Cluster): unknown[] {
  const versions = [6, 7, 8, 9, 10].flatMap((major) => [0, 1, 2].map((minor) => `${major}.${minor}`));
  const known = versions.filter((version) => Number(version) <= Number.parseFloat(release.qemu));
  const revised = known.flatMap((version) => (/^(9\.2|10\.0)$/.test(version) ? [version, `${version}+pve1`] : version));
  return ['i440fx', 'q35'].flatMap((type) =>
    revised.map((version) => ({ id: `pc-${type}-${version}`, type, version })),
  );
}

const interfaceType = oneOf(
  'bridge bond eth alias vlan fabric OVSBridge OVSBond OVSPort OVSIntPort vnet any_bridge any_local_bridge include_sdn',
);

export const nodeRoutes: Route[] = [
  route('GET /version', {}, ({ cluster }) => versionOf(cluster)),
  route('GET /nodes/{node}/version', {}, ({ cluster }) => versionOf(cluster)),
  route('GET /nodes', {}, (job) =>
    [...job.cluster.nodes.values()].map((node) => ({
      ...describeNode(job, node),
      ssl_fingerprint: job.cluster.fingerprint,
    })),
  ),
  route('GET /nodes/{node}/capabilities/qemu/cpu', {}, () => CPU_MODELS.map((name) => ({ name, custom: 0 }))),
  route('GET /nodes/{node}/capabilities/qemu/machines', {}, ({ cluster }) => listMachines(cluster)),
  route('GET /cluster/replication', {}, ({ cluster, caller }) =>
    [...cluster.replicated]
      .filter((guest) => caller.has(`/vms/${guest}`, 'VM.Audit'))
      .map((guest) => ({ id: `${guest}-0`, guest, jobnum: 0, type: 'local' })),
  ),
  route('GET /nodes/{node}/network', { params: { type: interfaceType } }, (job, params) => {
    const vnets = /^(any_bridge|include_sdn|vnet)$/.test(params.text('type')) ? listVnets(job) : [];
    const changes = job.cluster.node(job.node).hasStagedNetwork ? '+auto vmbr9\n' : undefined;
    return new Annotated([...listNetwork(job, params), ...vnets], { changes });
  }),
  route('GET /nodes/{node}/status', { need: ['/nodes/{node}', 'Sys.Audit'] }, ({ cluster, node }) => ({
    pveversion: `pve-manager/${cluster.tuning.version}/${versionOf(cluster).repoid}`,
    uptime: uptimeOf(cluster),
    cpu: 0.01,
    cpuinfo: { cpus: cluster.tuning.hostCpus, cores: cluster.tuning.hostCpus, sockets: 1, model: 'Simulated CPU' },
    memory: memoryOf(cluster, node),
    rootfs: { ...ROOT_DISK, avail: ROOT_DISK.total - ROOT_DISK.used },
  })),
];
