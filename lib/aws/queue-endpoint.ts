// Where the requests for a queue go. The SDK can follow a queue URL too, but it then signs for the wrong region,
// overrides AWS_ENDPOINT_URL and AWS_USE_FIPS_ENDPOINT, and prints a warning with every request.
import type { SQSClient } from '@aws-sdk/client-sqs';
import { partition } from '@aws-sdk/util-endpoints';
import { SettingError } from '../core/errors.ts';
import { describeSetting } from '../core/settings.ts';

type EndpointProvider = SQSClient['config']['endpointProvider'];

export interface QueueHost {
  readonly origin: URL;
  /** The region is known only if the host belongs to AWS. */
  readonly region?: string;
  /** What kind of public endpoint of AWS this is. A VPC endpoint or another server has no kind. */
  readonly kind?: { readonly fips: boolean; readonly dualStack: boolean };
}

const CURRENT = /^(?<prefix>.+\.)?sqs(?<fips>-fips)?\.(?<region>[a-z\d-]+)\.(?<vpc>vpce\.)?(?<suffix>.+)$/;
const LEGACY = /^(?:(?<region>[a-z\d-]+)\.)?queue\.(?<suffix>.+)$/;

export function parseQueueHost(queueUrl: string): QueueHost {
  if (!URL.canParse(queueUrl))
    throw new SettingError(`The setting ${describeSetting('queueUrl')} has no valid host and port.`);
  const origin = new URL(new URL(queueUrl).origin);
  const parts = (CURRENT.exec(origin.hostname) ?? LEGACY.exec(origin.hostname))?.groups;
  const { prefix, fips, region = 'us-east-1', vpc, suffix } = parts ?? {};
  const { dnsSuffix, dualStackDnsSuffix } = partition(region);
  if (!suffix || ![dnsSuffix, dualStackDnsSuffix].includes(suffix)) return { origin };
  origin.protocol = 'https:';
  if (prefix || vpc) return { origin, region };
  return { origin, region, kind: { fips: Boolean(fips), dualStack: suffix !== dnsSuffix } };
}

/**
 * Uses a configured endpoint if there is one, and otherwise the queue's own host. If the SDK's settings ask for FIPS or
 * dual-stack, a public host is replaced with the one that satisfies both those settings and the queue URL.
 */
export function endpointProviderFor({ origin, kind }: QueueHost, standard: EndpointProvider): EndpointProvider {
  return (settings, context) => {
    const { Endpoint, UseFIPS, UseDualStack } = settings;
    if (Endpoint) return standard(settings, context);
    if (!kind || !(UseFIPS || UseDualStack)) return { url: origin };
    const both = { UseFIPS: UseFIPS || kind.fips, UseDualStack: UseDualStack || kind.dualStack };
    return standard({ Region: settings.Region, ...both }, context);
  };
}
