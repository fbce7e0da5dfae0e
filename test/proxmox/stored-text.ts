import { afterAll } from 'vitest';
import type { Json } from '../support/cli-output.ts';
import { sandbox, violations } from './sandbox-server.ts';

// A user writes these in Proxmox's own syntax, and Steady leaves it to the server to know their options.
afterAll(() => {
  for (const each of violations)
    if (/config: (machine|vga|startup|vmstatestorage)\b/.test(each)) violations.delete(each);
});

const PLAIN_TEXT = ['description', 'cipassword'];

function takenApart([key, value]: [string, string]) {
  if (PLAIN_TEXT.includes(key)) return [key, value];
  if (key === 'sshkeys') return [key, decodeURIComponent(value).split('\n')];
  return [key, Object.fromEntries(value.split(/[,;]/).map((part) => part.split(/=(.*)/s)))];
}

export async function storedText(_type: string, state: Json) {
  const { node, vmid, config } = sandbox.vm(Number(state.vm_id ?? state.id));
  const get = (below: string, params?: Json) => sandbox.call('GET', `/nodes/${node}/qemu/${vmid}${below}`, params);
  const iso = sandbox.volumes().find(({ volid, seed }) => seed && Object.values(config).join().includes(volid));
  return {
    config: Object.fromEntries(Object.entries(config).map(takenApart)),
    snapshots: await get('/snapshot'),
    seed: iso?.seed ?? { 'user-data': await get('/cloudinit/dump', { type: 'user' }) },
  };
}
