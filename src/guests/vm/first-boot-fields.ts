import { ipAddress } from '../../schema/addresses.ts';
import { document, line, listOf, matching, prose, textOf } from '../../schema/codecs.ts';
import { BadValue, type Codec, group, setting } from '../../schema/field.ts';
import { LONGEST_DOCUMENT } from '../../schema/limits.ts';

const keyTexts = listOf(prose);

/** One key per element, however many each string held. */
const sshKeys: Codec<readonly string[]> = {
  ...keyTexts,
  parse(written) {
    const lines = keyTexts.parse(written).flatMap((text) => text.split('\n').map((each) => each.trim()));
    const keys = lines.filter((each) => each !== '' && !each.startsWith('#'));
    if (keys.some((key) => key.includes('PRIVATE KEY'))) {
      throw new BadValue('This holds a private key. Give the public one, from the file ending in ".pub".');
    }
    if (keys.some((key) => !/(^|\s)(ssh|ecdsa|sk)-\S+\s+\S/.test(key))) {
      throw new BadValue('This holds a line that is no public key. Give the content of a ".pub" file: file("id.pub").');
    }
    return [...new Set(keys)];
  },
};

const json = textOf((text) => {
  const content = document.parse(text);
  try {
    if (content !== '') JSON.parse(content);
  } catch {
    throw new BadValue('This is not JSON. Ignition takes JSON; convert a Butane file first.');
  }
  return content;
}, LONGEST_DOCUMENT);

const dnsName = /^[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?$/i;

export const firstBootFields = {
  cloud_init: group('First-boot settings for cloud-init. An edit rewrites the seed for the next boot.', {
    user: setting(matching(/^[\w][\w.@-]*$/, 'a user name of letters, digits and `_.@-`'), 'The account to create.'),
    password: setting(line, "The account's password, plain or hashed.", { secret: true }),
    ssh_keys: setting(sshKeys, 'Public keys that may log in to the account.'),
    hostname: setting(matching(dnsName, 'a host name such as "web1"'), "The guest's host name. Unset: the VM's name."),
    dns_servers: setting(listOf(ipAddress()), 'Name servers.'),
    dns_domain: setting(matching(dnsName, 'a domain such as "example.com"'), 'The search domain.'),
    user_data: setting(document, 'Raw user-data, in place of `user`, `password` and `ssh_keys`.', { secret: true }),
    vendor_data: setting(document, 'Raw vendor-data.', { secret: true }),
    network_config: setting(document, "Raw network configuration, in place of the NICs' addresses.", { secret: true }),
  }),
  ignition: setting(json, 'An Ignition configuration, for guests that do not use cloud-init.', { secret: true }),
};
