/** Which TLS servers to believe. */
import { X509Certificate } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { createSecureContext, type SecureContext, type TLSSocket } from 'node:tls';
import { Refusal } from '../../schema/problem.ts';

/** The strictest setting given decides: a fingerprint, then a CA, then `insecure`. With none, the system's CAs do. */
export interface Trust {
  /** SHA-256 of the server's own certificate, in hex, with or without colons. */
  readonly fingerprint?: string | undefined;
  /** PEM text, or the path of a PEM file. */
  readonly caCertificate?: string | undefined;
  readonly insecure?: boolean | undefined;
}

// Node trusts only the CAs it was built with, but a company's own CA is installed in one of these.
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];

/** Returns the settings in the form that the functions below take, or throws a Refusal for the malformed one. */
export function checkTrust(trust: Trust): Trust {
  if (trust.fingerprint) return { fingerprint: canonicalFingerprint(trust.fingerprint) };
  if (trust.caCertificate) return { caCertificate: loadCertificate(trust.caCertificate) };
  return { insecure: trust.insecure === true };
}

export function secureContextFor(trust: Trust): SecureContext {
  if (trust.fingerprint || trust.insecure) return createSecureContext({ ca: [] });
  return createSecureContext({ ca: trust.caCertificate ?? systemCertificates() });
}

/** Says why the server on a freshly opened socket must be refused, if it must. */
export function certificateProblem(socket: TLSSocket, trust: Trust, address: string): string | undefined {
  if (trust.insecure) return undefined;
  const seen = socket.getPeerCertificate()?.fingerprint256;
  if (trust.fingerprint) {
    if (seen === trust.fingerprint) return undefined;
    return (
      `The certificate of ${address} has the SHA-256 fingerprint ${seen}, but fingerprint is set to ` +
      `${trust.fingerprint}. If the certificate was renewed, check the new one on the server and update fingerprint.`
    );
  }
  if (socket.authorized) return undefined;
  return (
    `The certificate of ${address} is not trusted (${socket.authorizationError}). Compare its SHA-256 fingerprint ` +
    `with the one that the server shows, then set fingerprint = "${seen}", or give its CA in ca_certificate.`
  );
}

function canonicalFingerprint(text: string): string {
  const hex = text.replace(/^\s*sha-?256(\s+fingerprint)?\s*[:=]/i, '').replace(/[\s:]/g, '');
  if (!/^[0-9a-f]{64}$/i.test(hex)) {
    const message = 'This must be a SHA-256 hash: 32 pairs of hex digits, such as "AB:CD:…".';
    throw new Refusal({ path: ['fingerprint'], message });
  }
  return hex.toUpperCase().replace(/(..)(?!$)/g, '$1:');
}

function loadCertificate(pemOrPath: string): string {
  try {
    const pem = pemOrPath.includes('-----BEGIN') ? pemOrPath : readFileSync(pemOrPath, 'utf8');
    const tidy = pem.replace(/^[\uFEFF \t]+/gm, '');
    new X509Certificate(tidy);
    return tidy;
  } catch {
    const message = 'This must be a certificate in PEM form, or the path of a file holding one.';
    throw new Refusal({ path: ['ca_certificate'], message });
  }
}

function systemCertificates(): string[] | undefined {
  const present = (path: string | undefined): path is string => path !== undefined && existsSync(path);
  const bundle = [process.env.SSL_CERT_FILE, ...SYSTEM_BUNDLES].find(present);
  if (bundle === undefined) return undefined;
  return [bundle, process.env.NODE_EXTRA_CA_CERTS].filter(present).map((path) => readFileSync(path, 'utf8'));
}
