import { Refusal } from '../../schema/problem.ts';
import type { Platform } from '../driver.ts';
import { createDriver } from './driver.ts';
import { Host } from './host.ts';
import { rules } from './vm/rules.ts';
import { Client } from './wire/client.ts';
import { UriError } from './wire/uri.ts';

export const platform: Platform<'libvirt'> = {
  rules,
  open({ uri, storage }, { env, log }) {
    try {
      const client = new Client(uri || env.LIBVIRT_DEFAULT_URI || 'qemu:///system', {
        trace: (call) => log(`libvirt: ${call}`),
      });
      const host = new Host(client, storage || undefined);
      return createDriver(host);
    } catch (error) {
      if (!(error instanceof UriError)) throw error;
      throw new Refusal({
        path: ['uri'],
        message: `${uri ? 'This' : 'LIBVIRT_DEFAULT_URI'} cannot be used: ${error.message}.`,
      });
    }
  },
};
