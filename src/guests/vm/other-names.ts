// What other providers call our nested attributes. The CLIs silently drop a nested key that the schema lacks, so the
// schema has these, only to refuse them.

import type { OtherNames } from '../kind.ts';

export const otherNames: OtherNames = {
  nics: {
    bridge: 'network',
    network_name: 'network',
    vlan_id: 'vlan',
    tag: 'vlan',
    mac_address: 'mac',
    macaddr: 'mac',
    disconnected: 'connected',
    link_down: 'connected',
  },
  disks: { datastore_id: 'storage', file_format: 'format', file_id: 'image', import_from: 'image' },
  cloud_init: { username: 'user', keys: 'ssh_keys', sshkeys: 'ssh_keys' },
  clone: { full: 'linked', datastore_id: 'storage' },
};
