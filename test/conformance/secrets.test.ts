import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inflateRawSync } from 'node:zlib';
import { expect } from 'vitest';
import { publish } from '../support/web-server.ts';
import { platform } from './platform.ts';
import { scenario } from './scenario.ts';

/** The members of a saved plan, which is a zip archive. */
function unzip(archive: Buffer) {
  return [...archive.toString('latin1').matchAll(/PK\cC\cD/g)].map(({ index }) => {
    const start = index + 30 + archive.readUInt16LE(index + 26) + archive.readUInt16LE(index + 28);
    return inflateRawSync(archive.subarray(start)).toString('latin1');
  });
}

/** Private state is base64, inside JSON. */
function withDecoded(text: string) {
  return [text, ...(text.match(/[A-Za-z0-9+/]{40,}/g) ?? []).map((run) => Buffer.from(run, 'base64').toString())];
}

scenario('no write-only secret is in state, in a saved plan or in a trace', async (s) => {
  const secret = `hush${s.name('x').slice(2)}`;
  const file = (name: string) => readFile(join(s.tf.dir, name));
  Object.assign(s.tf.env, { TF_VAR_secret: secret, TF_LOG: 'TRACE', TF_LOG_PATH: join(s.tf.dir, 'trace.log') });
  const inputs = {
    account: 'cloud_init = { user = "ops", password_wo = var.secret }',
    raw: `cloud_init = {
      user_data_wo      = "#cloud-config\\nruncmd: [echo \${var.secret}]"
      vendor_data_wo    = "#!/bin/sh\\necho \${var.secret}"
      network_config_wo = "version: 2 # \${var.secret}"
    }`,
    ignition: 'ignition_wo = jsonencode({ ignition = { version = "3.4.0" }, note = var.secret })',
  };
  const variable = 'variable "secret" {\ntype = string\nephemeral = true\n}';

  for (const version of ['1', '2']) {
    const vms = Object.entries(inputs).map(
      ([label, input]) => `
        resource "steady_vm" "${label}" {
          name            = "${s.name(label)}"
          power           = "off"
          secrets_version = "${version}"
          ${input}
        }`,
    );
    await s.write(variable + vms.join(''));
    expect(Object.keys((await s.tf.plan()).changes)).toHaveLength(3);
    await s.tf.applyPlan();
    const places = {
      plan: unzip(await file('saved.tfplan')).join(),
      state: String(await file('terraform.tfstate')),
      trace: String(await file('trace.log')),
    };
    for (const [place, text] of Object.entries(places)) {
      expect(text, `the ${place} was read`).toContain('steady_vm');
      expect(withDecoded(text).join().includes(secret), `the ${place} holds the secret`).toBe(false);
    }
  }
});

scenario(
  "an image's URL shows in no plan, and a write-only one nowhere",
  async (s) => {
    const { url } = await publish('hush-path.raw', Buffer.alloc(2 ** 20, '\0disk'));
    const signed = `${url.replace('//', '//ops:hush-password@')}?signature=hush-query`;
    const write = (source: string, more = '') =>
      s.write(
        `variable "url" {\ntype = string\nephemeral = true\ndefault = null\n}\nresource "steady_image" "os" {\n${source}\n${more}\n}`,
      );
    await write(`url = "${signed}"\nname = "${s.name('signed')}"`);
    expect(await (await s.tf.plan()).text()).not.toContain('hush');
    await s.tf.applyPlan();
    const { id } = await s.tf.state('steady_image.os');

    Object.assign(s.tf.env, { TF_VAR_url: signed });
    await write(`url_wo = var.url\nname = "${s.name('signed')}"`);
    expect((await s.tf.plan()).changes['steady_image.os'].actions).toEqual(['update']);
    await s.tf.applyPlan();

    Object.assign(s.tf.env, {
      TF_VAR_url: signed.replace('.raw', '.gone'),
      TF_LOG: 'TRACE',
      TF_LOG_PATH: join(s.tf.dir, 'trace.log'),
    });
    await write('url_wo = var.url', 'secrets_version = "2"');
    const error = await s.tf.planError();
    expect(error).toMatch(/url_wo.*404/s);
    s.tf.env.TF_VAR_url = signed;
    await s.tf.applyOnly();
    const made = await s.tf.state('steady_image.os');
    expect([await platform.volumeExists(id), await platform.volumeExists(made.id)]).toEqual([false, true]);
    const files = await Promise.all(
      ['terraform.tfstate', 'trace.log'].map((name) => readFile(join(s.tf.dir, name), 'utf8')),
    );
    const requests =
      platform.name === 'proxmox' ? JSON.stringify((await import('../proxmox/sandbox-server.ts')).sandbox.tasks()) : '';
    for (const text of [error, requests, ...files]) expect(withDecoded(text).join()).not.toContain('hush');
    await s.tf.destroy();
  },
  { oneCli: true },
);
