import type { Cluster } from './cluster.ts';

export function lease(cluster: Cluster, mac: string, network: number): string {
  const host = cluster.leases.get(mac) ?? cluster.leases.size;
  cluster.leases.set(mac, host);
  return `10.${100 + network}.${Math.floor(host / 240) % 256}.${10 + (host % 240)}/16`;
}
