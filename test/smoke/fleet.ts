import { AutoScaling } from '@aws-sdk/client-auto-scaling';
import { SQS } from '@aws-sdk/client-sqs';
import { autoScaling } from '../../lib/aws/auto-scaling.ts';
import { hasPolicy, isWaiting } from '../../lib/core/group.ts';
import { needsTerminating } from '../../lib/custom-resources/empty-group.ts';
import type { Report } from './report.ts';

export type Outputs = Readonly<Record<'QueueUrl' | 'GroupName' | 'AliasArn' | 'ReportsUrl' | 'EndingsUrl', string>>;

export type Endpoints = Readonly<Record<'autoScaling' | 'sqs', string>>;

export interface GroupView {
  /** Whether its sizes are all 0. */
  readonly closed: boolean;
  /** The ids of the instances that are not being terminated. */
  readonly instances: readonly string[];
  /** The ids of those that wait on the termination hook. */
  readonly waiting: readonly string[];
  /** The ids of those on standby, where a roll-out puts an old instance until its jobs have ended. */
  readonly retired: readonly string[];
}

/** A deployed smoke stack, seen through the SDK. */
export class Fleet {
  readonly #outputs: Outputs;
  readonly #scaling: AutoScaling;
  readonly #sqs: SQS;
  readonly #groups: ReturnType<typeof autoScaling>;
  readonly #unfinished = new Set<string>();
  readonly #reports: Report[] = [];

  constructor(outputs: Outputs, endpoints?: Endpoints) {
    this.#outputs = outputs;
    this.#scaling = new AutoScaling({ endpoint: endpoints?.autoScaling });
    this.#sqs = new SQS({ endpoint: endpoints?.sqs, useQueueUrlAsEndpoint: false });
    this.#groups = autoScaling({ endpoint: endpoints?.autoScaling });
  }

  async send(job: string): Promise<void> {
    this.#unfinished.add(job);
    await this.#sqs.sendMessage({ QueueUrl: this.#outputs.QueueUrl, MessageBody: job });
  }

  async end(job: string): Promise<void> {
    await this.#sqs.sendMessage({ QueueUrl: this.#outputs.EndingsUrl, MessageBody: job });
    this.#unfinished.delete(job);
  }

  async endAll(): Promise<void> {
    for (const job of this.#unfinished) await this.end(job);
  }

  async report(job: string, event: Report['event']): Promise<Report | undefined> {
    const QueueUrl = this.#outputs.ReportsUrl;
    const { Messages = [] } = await this.#sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10 });
    for (const { Body = '', ReceiptHandle } of Messages) {
      this.#reports.push(JSON.parse(Body));
      await this.#sqs.deleteMessage({ QueueUrl, ReceiptHandle });
    }
    return this.#reports.find((report) => report.job === job && report.event === event);
  }

  async look(): Promise<GroupView> {
    const { closed = true, instances = [] } = (await this.#groups.describe(this.#outputs.GroupName)) ?? {};
    const idsOf = (wanted: typeof isWaiting): string[] => instances.filter(wanted).map(({ id }) => id);
    const retired = idsOf(({ phase }) => phase === 'standby');
    return { closed, instances: idsOf(needsTerminating), waiting: idsOf(isWaiting), retired };
  }

  async asksPolicy(): Promise<boolean> {
    const group = await this.#groups.describe(this.#outputs.GroupName);
    return group !== undefined && hasPolicy(group, this.#outputs.AliasArn);
  }

  async resize(DesiredCapacity: number): Promise<void> {
    await this.#scaling.setDesiredCapacity({ AutoScalingGroupName: this.#outputs.GroupName, DesiredCapacity });
  }
}
