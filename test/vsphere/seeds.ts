import { gunzipSync, gzipSync } from 'node:zlib';
import { parse } from 'yaml';
import type { Seeds } from '../support/seeds.ts';
import { admin } from './platform.ts';

const KEYS = {
  'meta-data': 'guestinfo.metadata',
  'user-data': 'guestinfo.userdata',
  'vendor-data': 'guestinfo.vendordata',
  'ignition/config.ign': 'guestinfo.ignition.config.data',
  'combustion/script': 'guestinfo.combustion.script',
};

/** The guestinfo keys. A CD beside them holds the same seed, which the vSphere tests check. */
export const seeds: Seeds = {
  async of(name) {
    const keys = await admin.extraConfig(name);
    const given = Object.entries(KEYS).filter(([, key]) => keys[key]);
    const files = Object.fromEntries(
      given.map(([file, key]) => [file, String(gunzipSync(Buffer.from(keys[key], 'base64')))]),
    );
    const network = parse(files['meta-data'] ?? '')?.network;
    if (network) files['network-config'] = String(Buffer.from(network, 'base64'));
    return given.length > 0 ? [files] : [];
  },
  async giveForeign(name, { 'network-config': network, ...files }) {
    files['meta-data'] += `network: ${Buffer.from(network).toString('base64')}\nnetwork.encoding: base64\n`;
    for (const [file, content] of Object.entries(files)) {
      await admin.setExtraConfig(name, KEYS[file], gzipSync(content).toString('base64'));
      await admin.setExtraConfig(name, `${KEYS[file]}.encoding`, 'gzip+base64');
    }
  },
};
