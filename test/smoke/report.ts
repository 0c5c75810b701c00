/** What the job on an instance tells the smoke test, through a queue. */
export interface Report {
  readonly job: string;
  readonly event: 'started' | 'finished';
  readonly instanceId: string;
  readonly attempt: number;
  readonly workerVersion: string;
  readonly access?: Readonly<Record<keyof typeof EXPECTED_ACCESS, string>>;
}

/** What IAM should say to an instance. That it may write its own record shows in the job running at all. */
export const EXPECTED_ACCESS = {
  'reading its own record': 'allowed',
  "reading another instance's record": 'denied',
  "writing another instance's record": 'denied',
  'scanning the table': 'denied',
} as const;
