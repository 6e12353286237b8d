<View>
  <TimelineLabels name="actions" toName="video">
    <Label value="groom" />
    <Label value="rear" />
  </TimelineLabels>
  <Video name="video" value="$video" frameRate="25" />
</View>
