import { createPrivateKey, X509Certificate } from 'node:crypto';
import { rmSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { createServerIdentity } from '../../../src/plugin/certificate.ts';
import { listen } from '../../../src/plugin/listen.ts';

afterEach(() => vi.unstubAllEnvs());

function server() {
  const created = createServer();
  onTestFinished(() => void created.close());
  return created;
}

test.each(['2026-06-01', '2049-12-31', '2060-01-01'])('a certificate made on %s is one that Go accepts', (day) => {
  const now = Date.parse(day);
  const { certificatePem, keyPem } = createServerIdentity(now);
  const certificate = new X509Certificate(certificatePem);
  expect(certificate.subjectAltName).toBe('DNS:localhost');
  expect(certificate.serialNumber).toMatch(/^0?1/);
  expect(Date.parse(certificate.validFrom)).toBe(now - 86_400_000);
  expect(Date.parse(certificate.validTo)).toBeGreaterThan(now);
  expect(certificate.verify(certificate.publicKey)).toBe(true);
  expect(certificate.checkPrivateKey(createPrivateKey(keyPem))).toBe(true);
});

test.each([`/tmp/${'x'.repeat(120)}`, '/tmp/a|b', '/no/such/folder'])('the socket avoids %s', async (folder) => {
  vi.stubEnv('TMPDIR', folder);
  const { network, address } = await listen(server(), true, 'linux');
  onTestFinished(() => rmSync(dirname(address), { recursive: true }));
  expect(network).toBe('unix');
  expect(address).toMatch(/^\/tmp\/plugin\w+\/socket$/);
  expect(statSync(dirname(address)).mode & 0o777).toBe(0o700);
});

test('Windows gets loopback TCP, but never without TLS', async () => {
  expect(await listen(server(), true, 'win32')).toEqual({
    network: 'tcp',
    address: expect.stringMatching(/^127\.0\.0\.1:\d+$/),
  });
  await expect(listen(server(), false, 'win32')).rejects.toThrow('TF_DISABLE_PLUGIN_TLS');
});
