import { choice, document, documentOrScript, line, matching, textOf } from '../../schema/codecs.ts';
import { BadValue, group, setting } from '../../schema/field.ts';
import { LONGEST_DOCUMENT } from '../../schema/limits.ts';
import { flawOfKeys, sshKeys } from '../../schema/ssh-keys.ts';
import { dnsName, resolverFields } from '../common-fields.ts';

const json = textOf((text) => {
  const content = document.parse(text);
  try {
    if (content !== '') JSON.parse(content);
  } catch {
    throw new BadValue('This is not JSON. Ignition takes JSON; convert a Butane file first.');
  }
  return content;
}, LONGEST_DOCUMENT);

export const firstBootFields = {
  cloud_init: group('First-boot settings for cloud-init. After an edit, it runs again at the next boot.', {
    user: setting(matching(/^[\w][\w.@-]*$/, 'a user name of letters, digits and `_.@-`'), 'The account to create.'),
    password: setting(line, "The account's password, plain or hashed.", { secret: true }),
    ssh_keys: setting(sshKeys, 'Public keys that may log in to the account.', { flaw: flawOfKeys }),
    hostname: setting(matching(dnsName, 'a host name such as "web1"'), "The guest's host name. Unset: the VM's name."),
    ...resolverFields,
    user_data: setting(documentOrScript, 'Raw user-data, in place of `user`, `password` and `ssh_keys`.', {
      secret: true,
    }),
    vendor_data: setting(documentOrScript, 'Raw vendor-data.', { secret: true }),
    network_config: setting(document, "Raw network configuration, in place of the NICs' addresses.", { secret: true }),
    meta_data: setting(document, "Further meta-data, as YAML or JSON. It is laid over Steady's own.", { secret: true }),
    format: setting(
      choice('', 'nocloud', 'configdrive'),
      "The seed's layout. Unset: that of the seed which the VM has, else `configdrive` for Windows and `nocloud` for others.",
    ),
  }),
  ignition: setting(json, 'An Ignition configuration, for guests that do not use cloud-init.', { secret: true }),
  combustion: setting(documentOrScript, "A script for SUSE's Combustion, alone or beside `ignition`.", {
    secret: true,
  }),
};
