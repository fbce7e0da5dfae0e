import { line, prose, textOf } from '../../schema/codecs.ts';
import { creation } from '../../schema/field.ts';
import { timeouts } from './common-fields.ts';
import { placementFields, volumeName, volumeOutputs } from './volumes.ts';

const url = textOf((text) => line.parse(text.trim()));

export const imageFields = {
  url: creation(
    url,
    'Download the image from this http or https address. With `docker://`, Proxmox VE pulls an OCI image.',
    { sensitive: true },
  ),
  url_wo: creation(url, '`url`, kept out of state and plans, for one with a password or a signature.', {
    writeOnly: true,
  }),
  secrets_version: creation(line, 'Change this when `url_wo` names another image, unless `checksum` does that.'),
  file: creation(line, 'Upload the image from this file, on the machine that runs the CLI.'),
  checksum: creation(
    prose,
    'The MD5, SHA-1, SHA-256 or SHA-512 of the file as published, in any case, with or without a prefix such as ' +
      '`sha256:`. While it stays the same, a new `url` or `file` replaces nothing.',
  ),
  name: creation(volumeName, "The volume's name, without an extension. Unset: the source's, with a random suffix."),
  ...placementFields,
  timeouts,
};

export const imageOutputs = {
  ...volumeOutputs,
  format: {
    type: 'string',
    doc: '`qcow2`, `raw`, `iso` or `vmdk`, as stored. A container template is `tar`, `tar.zst` or the like.',
  },
} as const;
