import type { Platform } from '../driver.ts';
import { Cluster } from './cluster/cluster.ts';
import { createDriver } from './driver.ts';
import { rules } from './qemu/rules.ts';
import { Api } from './wire/client.ts';
import { resolveConnection } from './wire/settings.ts';

export const platform: Platform<'proxmox'> = {
  rules,
  containerRules: async () => (await import('./lxc/rules.ts')).containerRules,
  open(settings, { env, log }) {
    const connection = resolveConnection(settings, env);
    return createDriver(new Cluster(new Api(connection, log), settings.storage ?? ''), connection);
  },
};
